import { useState } from "preact/hooks";
import { call, download, type Of } from "../api";
import { act, go, useGet, useList } from "../hooks";
import { RunLimits } from "./RunLimits";
import { Action, Dialog, Field, Form, type Values } from "../ui";

const MODES = ["on", "ask", "off"];

export function SettingsDialog({ thread, onClose }: { thread: Of<"ThreadInfo">; onClose(): void }) {
  const path = `/threads/${thread.id}`;
  const models = useList<string>(`${path}/models`);
  const tools = useGet<Record<string, string>>(`${path}/tools`);
  const runs = useList<Of<"Run">>(`${path}/runs`) ?? [];
  const settings = thread.settings as Of<"ThreadChoices">;
  const total = (key: "input_tokens" | "output_tokens" | "cost") =>
    runs.reduce((sum, run) => sum + (run[key] ?? 0), 0);

  async function save({ title, model, minutes, max_steps, max_cost, ...modes }: Values) {
    await call("PATCH", path, {
      title: title && title !== thread.title ? title : undefined,
      model: model || null,
      timeout_minutes: minutes ? +minutes : null,
      max_steps: max_steps || null,
      max_cost: max_cost || null,
      tools: Object.fromEntries(
        Object.entries(modes).filter(([name, mode]) => mode !== tools![name]),
      ),
    });
    onClose();
  }
  return (
    <Dialog title="Thread settings" onClose={onClose}>
      <p class="muted">
        Agent {thread.agent} · {total("input_tokens").toLocaleString()} tokens in,{" "}
        {total("output_tokens").toLocaleString()} out
        {total("cost") > 0 && ` · $${total("cost").toFixed(4)}`}
      </p>
      {models && tools && (
        <Form submit="Save" run={save}>
          <Field label="Title" name="title" value={thread.title} />
          <Field
            label="Model"
            name="model"
            value={settings.model}
            options={[...new Set(["", ...models, settings.model ?? ""])]}
          />
          <Field
            label="Timeout in minutes, 10 to 240"
            name="minutes"
            hint="the agent's"
            type="number"
            value={settings.timeout_minutes}
          />
          <RunLimits limits={settings} inherited="the agent's" />
          <details>
            <summary>Tools</summary>
            <div class="grid">
              {Object.entries(tools).map(([name, loosest]) => (
                <Field
                  label={name}
                  name={name}
                  value={settings.tools?.[name]}
                  options={MODES.slice(MODES.indexOf(loosest))}
                />
              ))}
            </div>
          </details>
        </Form>
      )}
      <div class="row">
        <Action role="viewer" run={() => download(`${path}/markdown`, `${thread.id}.md`)}>
          Export as Markdown
        </Action>
        <Action
          class="danger"
          confirm="The conversation, its sources and its sandbox will be gone. Outputs stay in the Library."
          run={() => call("DELETE", path).then(() => go())}
        >
          Delete
        </Action>
      </div>
    </Dialog>
  );
}

export function ContextDialog({
  id,
  use,
  onClose,
}: {
  id: string;
  use: Of<"ContextUse">;
  onClose(): void;
}) {
  const path = `/threads/${id}`;
  const [threshold, setThreshold] = useState(use.compact_at);
  const width = (tokens: number) => ({ width: `${(100 * tokens) / use.window}%` });
  return (
    <Dialog title="Context" onClose={onClose}>
      <div class="gauge" aria-hidden>
        <span class="system" style={width(use.system_and_tools)} />
        <span style={width(use.conversation)} />
        <i style={{ left: `${threshold * 100}%` }} />
      </div>
      <p class="muted">
        System and tools {use.system_and_tools.toLocaleString()} · conversation{" "}
        {use.conversation.toLocaleString()} · window {use.window.toLocaleString()} tokens
      </p>
      <div class="row end">
        <label class="field">
          <span>Compact at {Math.round(threshold * 100)}%</span>
          <input
            type="range"
            min={0.5}
            max={0.9}
            step={0.05}
            value={threshold}
            onInput={(event) => setThreshold(+event.currentTarget.value)}
            onChange={({ currentTarget }) =>
              act(() => call("PATCH", path, { compact_at: +currentTarget.value }))
            }
          />
        </label>
        <Action run={() => call("POST", `${path}/context/compact`)}>Compact now</Action>
      </div>
      <Form
        submit="Save document"
        run={(values) => call("PUT", `${path}/context/document`, values).then(onClose)}
      >
        <Field
          label="Thread Context Document"
          name="text"
          rows={10}
          value={use.document}
          hint="Exact figures, corrections, decisions and the plan. This is never compacted."
        />
      </Form>
    </Dialog>
  );
}

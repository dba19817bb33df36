import { useState } from "preact/hooks";
import { call, part, type Of } from "../api";
import { go, useList } from "../hooks";
import { Action, Badge, Empty, Field, Form, Page, Table, when, type Values } from "../ui";
import { RunLimits } from "../thread/RunLimits";
import { Resources, type Resource } from "./Resources";

async function connect({ name, url, key, reach }: Values) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  await call("PUT", `/connections/${part(name)}`, { url, headers, internal: reach === "internal" });
}

export function Agents({ id }: { id?: string }) {
  if (id) return <Agent name={id} />;
  return (
    <Page
      title="Agents"
      about="An agent is a model with instructions, tools and knowledge. Each save is a revision."
    >
      <Resources kind="agents" page="agents" empty="" />
      <Form
        inline
        role="builder"
        submit="Add an agent"
        run={({ name }) => go("agents", part(name.trim().toLowerCase()))}
      >
        <Field label="Agent's name" name="name" required />
      </Form>
      <h2>Connections</h2>
      <Resources
        kind="connections"
        empty="Connect an MCP server to give agents its tools."
        about={({ spec }) => `${spec.where} · ${spec.tools.length} tools`}
      />
      <Form inline role="builder" submit="Connect" run={connect}>
        <Field label="Connection's name" name="name" required />
        <Field label="URL" name="url" required />
        <Field label="Bearer token" name="key" type="password" />
        <Field label="Network" name="reach" options={["public", "internal"]} />
      </Form>
      <h2>Projects</h2>
      <Resources kind="projects" empty="The threads of a project share the files in /project." />
      <Form
        inline
        role="builder"
        submit="Add a project"
        run={({ name, description }) => call("PUT", `/projects/${part(name)}`, { description })}
      >
        <Field label="Project's name" name="name" required />
        <Field label="Description" name="description" />
      </Form>
    </Page>
  );
}

function Ticks({ kind, chosen = [] }: { kind: string; chosen?: string[] }) {
  const all = useList<Resource>(`/${kind}`);
  return all?.length ? (
    <div class="row" role="group" aria-label={kind}>
      <span class="muted">{kind}:</span>
      {all.map(({ name }) => (
        <label>
          <input type="checkbox" name={kind} value={name} defaultChecked={chosen.includes(name)} />{" "}
          {name}
        </label>
      ))}
    </div>
  ) : null;
}

function Agent({ name }: { name: string }) {
  const path = `/agents/${name}`;
  const revisions = useList<Resource>(`${path}/revisions`);
  const templates = useList<Of<"TemplateInfo">>("/templates");
  const [viewed, setViewed] = useState<number>();
  if (!revisions || !templates) return null;
  const shown = revisions.find((each) => (viewed ? each.revision === viewed : each.current));
  const spec: Partial<Of<"Agent">> = shown?.spec ?? {};

  async function save(values: Values, form: FormData) {
    const rules = values.tools.split("\n").filter((line) => line.trim());
    await call("PUT", path, {
      ...values,
      ...Object.fromEntries(
        ["connections", "memories", "skills"].map((kind) => [kind, form.getAll(kind)]),
      ),
      tools: Object.fromEntries(
        rules.map((line) => [line.split("=")[0].trim(), line.split("=")[1] ?? ""]),
      ),
      model: values.model || null,
      template: values.template || null,
      timeout_minutes: values.timeout_minutes || null,
      max_steps: values.max_steps || null,
      max_cost: values.max_cost || null,
    });
    setViewed(undefined);
  }
  return (
    <Page title={name} about={shown ? `Revision ${shown.revision}` : "A new agent"}>
      <Form key={shown?.revision} role="builder" submit="Save as a new revision" run={save}>
        <Field label="Description" name="description" value={spec.description} />
        <Field label="Instructions" name="instructions" rows={6} value={spec.instructions} />
        <div class="grid">
          <Field label="Model" name="model" value={spec.model} hint="provider:name" />
          <Field
            label="Template"
            name="template"
            value={spec.template}
            options={["", ...templates.map((t) => t.name)]}
            hint="the usual"
          />
          <Field
            label="Timeout in minutes"
            name="timeout_minutes"
            type="number"
            value={spec.timeout_minutes}
            hint="60"
          />
          <RunLimits limits={spec} />
          <Field
            label="Learning"
            name="learning"
            value={spec.learning}
            options={["ask", "automatic", "off"]}
          />
        </div>
        <Ticks kind="connections" chosen={spec.connections} />
        <Ticks kind="memories" chosen={spec.memories} />
        <Ticks kind="skills" chosen={spec.skills} />
        <Field
          label="Tool rules: a tool or a connection, =, and on, ask or off"
          name="tools"
          rows={3}
          hint="read_web_page = ask"
          value={Object.entries(spec.tools ?? {})
            .map((rule) => rule.join(" = "))
            .join("\n")}
        />
      </Form>
      <h2>Revisions</h2>
      {!shown && <Empty>Save it to make the first.</Empty>}
      {shown && (
        <Table
          rows={revisions.toReversed()}
          empty=""
          columns={{
            Revision: ({ revision }) => (
              <button class="link" onClick={() => setViewed(revision)}>
                Revision {revision}
              </button>
            ),
            By: (each) => each.by,
            Saved: (each) => when(each.created_at),
            Actions: ({ current, revision }) =>
              current ? (
                <Badge state="current" />
              ) : (
                <Action
                  role="builder"
                  run={() => call("POST", `${path}/revisions/${revision}/use`)}
                >
                  Use
                </Action>
              ),
          }}
        />
      )}
    </Page>
  );
}

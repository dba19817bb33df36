// The small parts that pages are made of.
import type { ComponentChildren, JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Of } from "./api";
import { act, useRole } from "./hooks";

type Children = { children?: ComponentChildren };

export function size(bytes: number | null) {
  if (bytes === null) return "?";
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${+(bytes / 1000 ** power).toPrecision(3)}\u00a0${["B", "kB", "MB", "GB"][power]}`;
}

export const when = (time?: string | null) =>
  time
    ? new Date(time)
        .toLocaleString([], { dateStyle: "medium", timeStyle: "short" })
        .replaceAll(" ", "\u00a0")
    : "";

export const Badge = ({ state }: { state: string }) => (
  <span class={`badge ${state}`}>{state.replace(/[_-]/, " ")}</span>
);

export const Empty = ({ children }: Children) => <p class="empty">{children}</p>;

/** A button that does something through the API. It is absent for a role that may not. */
export function Action(
  props: Children & {
    run: () => unknown;
    role?: Of<"Role">;
    confirm?: string;
    class?: string;
  },
) {
  const [busy, setBusy] = useState(false);
  const [asking, setAsking] = useState(false);
  if (!useRole(props.role ?? "runner")) return null;
  async function run() {
    setAsking(false);
    setBusy(true);
    await act(props.run);
    setBusy(false);
  }
  return (
    <>
      <button
        type="button"
        class={props.class}
        disabled={busy}
        onClick={props.confirm ? () => setAsking(true) : run}
      >
        {props.children}
      </button>
      {asking && (
        <Dialog title="Are you sure?" onClose={() => setAsking(false)}>
          <p>{props.confirm}</p>
          <button type="button" class="danger" onClick={run}>
            Yes, {String(props.children).toLowerCase()}
          </button>
        </Dialog>
      )}
    </>
  );
}

export function Dialog({
  title,
  onClose,
  children,
}: Children & { title: string; onClose(): void }) {
  const element = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => element.current!.showModal(), []);
  return (
    <dialog ref={element} onClose={onClose} aria-label={title}>
      <header class="row">
        <h2 class="grow">{title}</h2>
        <button type="button" class="quiet" onClick={onClose}>
          Close
        </button>
      </header>
      {children}
    </dialog>
  );
}

export type Values = Record<string, string>;

export function Form(
  props: Children & {
    submit: string;
    run: (values: Values, form: FormData) => unknown;
    role?: Of<"Role">;
    inline?: boolean;
  },
) {
  const allowed = useRole(props.role ?? "runner");
  async function onSubmit(event: JSX.TargetedSubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const form = event.currentTarget;
    const data = new FormData(form);
    const worked = await act(() => props.run(Object.fromEntries(data) as Values, data));
    if (worked && props.inline) form.reset();
  }
  if (props.inline && !allowed) return null;
  return (
    <form onSubmit={onSubmit}>
      <fieldset class={props.inline ? "row end" : "stack"} disabled={!allowed}>
        {props.children}
        {allowed && <button class="primary">{props.submit}</button>}
      </fieldset>
    </form>
  );
}

/** A labelled input: a text area with `rows`, a choice with `options`. */
export function Field(props: {
  label: string;
  name: string;
  value?: string | number | null;
  hint?: string;
  type?: "number" | "password";
  rows?: number;
  options?: string[];
  required?: boolean;
}) {
  const { name, required, hint: placeholder } = props;
  const defaultValue = String(props.value ?? "");
  return (
    <label class="field">
      <span>{props.label}</span>
      {props.options ? (
        <select name={name}>
          {props.options.map((option) => (
            <option
              value={option}
              ref={(o) => void (o && (o.defaultSelected = option === defaultValue))}
            >
              {option || (placeholder ?? "default")}
            </option>
          ))}
        </select>
      ) : props.rows ? (
        <textarea rows={props.rows} {...{ name, required, placeholder, defaultValue }} />
      ) : (
        <input type={props.type as "number"} {...{ name, required, placeholder, defaultValue }} />
      )}
    </label>
  );
}

export function Table<T>(props: {
  rows?: T[];
  empty: ComponentChildren;
  most?: number;
  columns: Record<string, (row: T) => ComponentChildren>;
}) {
  if (!props.rows) return null;
  if (!props.rows.length) return <Empty>{props.empty}</Empty>;
  const columns = Object.entries(props.columns);
  return (
    <div class="scroll" tabIndex={0}>
      <table>
        <thead>
          <tr>
            {columns.map(([title]) => (
              <th>{title === "Actions" ? <span class="unseen">{title}</span> : title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {props.rows.slice(0, props.most).map((row) => (
            <tr>
              {columns.map(([title, cell]) => (
                <td class={title === "Actions" ? "actions" : ""}>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {props.most && props.rows.length > props.most && (
        <Empty>Only the first {props.most} are shown.</Empty>
      )}
    </div>
  );
}

export const Page = (props: Children & { title: string; about: string }) => (
  <div class="page">
    <h1>{props.title}</h1>
    <p class="muted">{props.about}</p>
    {props.children}
  </div>
);

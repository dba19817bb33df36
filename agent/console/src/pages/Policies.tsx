import { useEffect, useState } from "preact/hooks";
import { call, part, type Of } from "../api";
import { useList, useRole } from "../hooks";
import { Action, Badge, Field, Form, Page } from "../ui";

type File = Of<"PolicyFile">;

export function Policies() {
  const files = new Map<string, File>();
  for (const kind of ["policies", "bundles"]) {
    for (const file of useList<File>(`/${kind}`, 2) ?? []) files.set(`/${kind}/${file.name}`, file);
  }
  const [path, setPath] = useState("/policies/default");
  const [found, setFound] = useState<Of<"Explanation">>();
  const file = files.get(path);
  const policy = path.startsWith("/policies/") ? file?.name : "default";
  async function add(name: string, kind: string) {
    const made = `/${kind}/${part(name.toLowerCase())}`;
    await call("PUT", made, { text: "allow = []\ndeny = []\n" });
    setPath(made);
  }
  return (
    <Page
      title="Policies"
      about="A policy says which domains a sandbox may reach without asking, and which it may never reach. An edit takes effect when you save it."
    >
      <select
        aria-label="File"
        value={path}
        onChange={(event) => setPath(event.currentTarget.value)}
      >
        {[...files].map(([each, { name }]) => (
          <option value={each}>{each.startsWith("/bundles") ? `${name} (bundle)` : name}</option>
        ))}
      </select>
      {file && <Editor key={path} path={path} file={file} />}
      <h2>Explain a host</h2>
      <Form
        inline
        role="viewer"
        submit="Explain"
        run={async ({ host }) =>
          setFound(await call("GET", `/explanation?host=${part(host)}&policy=${policy}`))
        }
      >
        <Field
          label={`Host, under the saved policy ${policy}`}
          name="host"
          hint="example.com:443"
          required
        />
      </Form>
      <p role="status">
        {found && (
          <>
            <Badge state={found.verdict} /> {found.host}:{found.port}: {found.rule}
          </>
        )}
      </p>
      <Form inline role="admin" submit="Add a file" run={({ name, kind }) => add(name, kind)}>
        <Field label="Name" name="name" required />
        <Field label="Among the" name="kind" options={["policies", "bundles"]} />
      </Form>
    </Page>
  );
}

function Editor({ path, file }: { path: string; file: File }) {
  const [base, setBase] = useState(file); // Its version goes with a save, which another's edit fails.
  const [text, setText] = useState(file.text);
  const [problem, setProblem] = useState(file.problem);
  const put = (query = "") => call<File>("PUT", path + query, { text, version: base.version });
  useEffect(() => {
    if (text === base.text) return setProblem(base.problem);
    const check = () =>
      put("?dry_run=true").then(
        () => setProblem(null),
        (error) => setProblem(error.message),
      );
    const timer = setTimeout(check, 300);
    return () => clearTimeout(timer);
  }, [text, base]);
  return (
    <>
      <textarea
        class="code"
        rows={14}
        aria-label="Policy text"
        spellcheck={false}
        readOnly={!useRole("admin")}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
      <div class="row">
        <p role="status" class={problem ? "grow status failed" : "grow status muted"}>
          {problem ?? (text === base.text ? `Saved in ${base.path}` : "Valid, and not yet saved.")}
        </p>
        <button onClick={() => (setBase(file), setText(file.text))}>Load the saved file</button>
        <Action role="admin" class="primary" run={async () => setBase(await put())}>
          Save
        </Action>
      </div>
    </>
  );
}

import { useState } from "preact/hooks";
import { call, download, part, type Of } from "../api";
import { useList } from "../hooks";
import { Action, Dialog, Empty, size, Table, when } from "../ui";
import { Preview } from "../untrusted";

export function Files({ id, awake }: { id: string; awake: boolean }) {
  const [folder, setFolder] = useState("/home/user");
  const [shown, setShown] = useState<Of<"FileInfo">>();
  const [hidden, setHidden] = useState(false);
  const files = useList<Of<"FileInfo">>(
    awake ? `/sandboxes/${id}/files?path=${part(folder || "/")}` : null,
  );
  if (!awake) return <Empty>Start or wake the sandbox to see its files.</Empty>;
  const content = (name: string) =>
    `/sandboxes/${id}/files/content?path=${part(`${folder}/${name}`)}`;
  const open = (file: Of<"FileInfo">) =>
    file.kind === "directory" ? setFolder(`${folder}/${file.name}`) : setShown(file);
  return (
    <>
      <div class="row">
        <button
          class="quiet"
          disabled={!folder}
          onClick={() => setFolder(folder.replace(/\/[^/]*$/, ""))}
        >
          Up
        </button>
        <code class="grow clip">{folder || "/"}</code>
        <button class="quiet" aria-pressed={hidden} onClick={() => setHidden(!hidden)}>
          Hidden files
        </button>
      </div>
      <Table
        rows={files?.filter((file) => hidden || file.name[0] !== ".")}
        most={1000}
        empty="Nothing here yet."
        columns={{
          Name: (file) => (
            <button class="link" onClick={() => open(file)}>
              {file.name + (file.kind === "directory" ? "/" : "")}
            </button>
          ),
          Size: (file) => file.kind === "file" && size(file.size),
        }}
      />
      {shown && (
        <Dialog title={shown.name} onClose={() => setShown(undefined)}>
          <Preview
            path={`${content(shown.name)}&length=5000000`}
            name={shown.name}
            bytes={shown.size}
          />
          <Action role="viewer" run={() => download(content(shown.name), shown.name)}>
            Download
          </Action>
        </Dialog>
      )}
    </>
  );
}

export function Changes({ id }: { id: string }) {
  const path = `/sandboxes/${id}/checkpoints`;
  const checkpoints = useList<Of<"Checkpoint">>(path);
  const [open, setOpen] = useState<number>();
  const changes = useList<Of<"Change">>(open ? `${path}/${open}/changes` : null);
  return (
    <>
      <Action run={() => call("POST", path, { label: "by hand" })}>Take a checkpoint</Action>
      {checkpoints?.length === 0 && (
        <Empty>One is also taken after each step that changes files.</Empty>
      )}
      {checkpoints?.toReversed().map((each) => (
        <details
          key={each.id}
          name="checkpoint"
          onToggle={(event) => event.currentTarget.open && setOpen(each.id)}
        >
          <summary>
            {each.id}. {each.label} <span class="muted">{when(each.created_at)}</span>
          </summary>
          {open === each.id && (
            <Table
              rows={changes}
              most={500}
              empty="No file changed."
              columns={{ Change: (c) => c.change, Path: (c) => c.path }}
            />
          )}
          <Action
            confirm="The files go back to this state. A checkpoint is taken first."
            run={() => call("POST", `${path}/${each.id}/restore`)}
          >
            Restore
          </Action>
        </details>
      ))}
    </>
  );
}

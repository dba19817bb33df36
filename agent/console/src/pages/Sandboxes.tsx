import { call, type Of } from "../api";
import { useList } from "../hooks";
import { Panel } from "../sandbox/Panel";
import { titleOf } from "../Sidebar";
import { Action, Badge, Page, size, Table } from "../ui";

export function Sandboxes({ id }: { id?: string }) {
  const usage = useList<Of<"Usage">>(id ? null : "/usage", 3);
  const threads = useList<Of<"ThreadInfo">>("/threads?limit=1000");
  const titles = new Map(threads?.map((thread) => [thread.id, titleOf(thread)]));
  if (id) {
    return (
      <Page title={titles.get(id) ?? id} about="A sandbox">
        <Panel id={id} />
      </Page>
    );
  }
  return (
    <Page
      title="Sandboxes"
      about="Every sandbox in this workspace, whether an agent or another program uses it. This list does not wake them."
    >
      <Table
        rows={usage}
        empty="A thread gets its sandbox on first use."
        columns={{
          Sandbox: ({ thread }) => (
            <a href={`#/sandboxes/${thread}`}>{titles.get(thread) ?? thread}</a>
          ),
          State: (each) => <Badge state={each.state} />,
          Memory: (each) => `${size(each.memory)} of ${size(each.memory_limit)}`,
          CPU: (each) => `${Math.round(each.cpu * 100)}%`,
          Disk: (each) => `${size(each.disk)} of ${size(each.disk_limit)}`,
          History: (each) => `${size(each.history)} of ${size(each.history_limit)}`,
          Actions: ({ thread, state }) =>
            state !== "deep-asleep" && (
              <Action run={() => call("POST", `/sandboxes/${thread}/sleep?deep=true`)}>
                Deep sleep
              </Action>
            ),
        }}
      />
    </Page>
  );
}

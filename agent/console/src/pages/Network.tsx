import type { Of } from "../api";
import { useList } from "../hooks";
import { GrantList } from "../sandbox/Reach";
import { DomainCard } from "../thread/Requests";
import { Badge, Empty, Page, size, Table, when } from "../ui";

export function Network() {
  const questions = useList<Of<"Question">>("/questions", 1);
  const log = useList<Of<"LogEntry">>("/log?limit=200", 2);
  const link = (thread: string) => <a href={`#/sandboxes/${thread}`}>{thread}</a>;
  return (
    <Page
      title="Network"
      about="The domains that sandboxes are asking to reach, and a log of their connections."
    >
      <h2>Questions</h2>
      {questions?.length === 0 && <Empty>No sandbox is waiting for an answer.</Empty>}
      {questions?.map((question) => (
        <div key={question.id}>
          {link(question.thread)}
          <DomainCard question={question} />
        </div>
      ))}
      <h2>Granted to every thread</h2>
      <GrantList path="/grants" role="admin" />
      <h2>Audit log</h2>
      <Table
        rows={log?.toReversed()}
        empty="No sandbox has tried to connect yet."
        columns={{
          Time: (entry) => when(entry.at),
          Thread: (entry) => entry.thread && link(entry.thread),
          Host: (entry) => (entry.port ? `${entry.host}:${entry.port}` : entry.host),
          Verdict: (entry) => <Badge state={entry.verdict} />,
          Rule: (entry) =>
            entry.rule +
            (entry.by ? `, by ${entry.by}` : "") +
            (entry.count > 1 ? ` (${entry.count} times)` : ""),
          Traffic: (entry) =>
            entry.sent + entry.received > 0 &&
            `${size(entry.sent)} out, ${size(entry.received)} in`,
        }}
      />
    </Page>
  );
}

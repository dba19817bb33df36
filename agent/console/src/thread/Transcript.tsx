import { Fragment } from "preact";
import { call, type Of, type ThreadEvent } from "../api";
import { go, useList } from "../hooks";
import { Action, Empty, size } from "../ui";
import { Markdown } from "../untrusted";
import { RequestCard } from "./Requests";
import type { Live, useEvents } from "./useEvents";

export async function fork(id: string, at?: number | null) {
  go("threads", (await call<Of<"ThreadInfo">>("POST", `/threads/${id}/fork`, { at })).id);
}

type Props = ReturnType<typeof useEvents> & { id: string; onQuote(text: string): void };

export function Transcript({ id, events, live, loadEarlier, onQuote }: Props) {
  const requests = useList<Of<"Request">>(`/threads/${id}/requests`);
  const results = new Map(events?.filter((e) => e.type === "result").map((e) => [e.data.call, e]));
  const forkButton = (event: ThreadEvent) => (
    <Action class="quiet" run={() => fork(id, event.id)}>
      Fork from here
    </Action>
  );

  function show(event: ThreadEvent) {
    const { data } = event;
    switch (event.type) {
      case "message":
        return (
          <article class="message">
            <div class="bubble">
              {data.quote && <blockquote>{data.quote}</blockquote>}
              {data.text}
              {data.attachments.length > 0 && (
                <p class="muted">Attached: {data.attachments.join(", ")}</p>
              )}
            </div>
            <footer>
              {data.by} {forkButton(event)}
            </footer>
          </article>
        );
      case "reply":
        return (
          <article class="reply">
            <Markdown text={data.text} />
            {data.cut && <p class="muted">This reply was cut off.</p>}
            {data.parts.map((part: any, index: number) => {
              const key = `${event.id}.${index}`;
              const output = live?.call === key ? live : undefined;
              return (
                part.type === "call" && (
                  <ToolCall {...part} result={results.get(key)?.data} live={output} />
                )
              );
            })}
            {data.text && (
              <footer>
                <Action
                  class="quiet"
                  run={() => onQuote((String(getSelection()) || data.text).slice(0, 20_000))}
                >
                  Quote
                </Action>
                {forkButton(event)}
              </footer>
            )}
          </article>
        );
      case "output":
        return (
          <a class="card output" href={`#/library/${data.id}`}>
            <strong>{data.title}</strong>
            <span class="muted">
              {data.kind} · {size(data.size)} · version {data.version}
            </span>
          </a>
        );
      case "run":
        if (data.status === "running" || data.status === "waiting") return null;
        return (
          <p class={`marker ${data.status}`}>
            {data.status === "finished"
              ? "Finished"
              : `Run ${data.status.replace("_", " ")}: ${data.reason}`}
          </p>
        );
      case "compacted":
        return <p class="marker">The model's context was compacted</p>;
      case "images_left_out":
        return (
          <p class="marker">
            {data.keep
              ? "Older images were left out of the model's context"
              : "The model could not take the images"}
          </p>
        );
      case "tool_left_out":
        return (
          <p class="marker failed">
            This run goes on without {data.name}. {data.text}
          </p>
        );
      case "suggestion":
        return (
          <p class="marker">
            <a href="#/knowledge">Suggested: {data.kind}</a>
          </p>
        );
      case "forked":
        return (
          <p class="marker">
            <a href={`#/threads/${data.thread}`}>Forked from another thread</a> {data.notice}
          </p>
        );
    }
  }

  return (
    // Its one child is laid out from the bottom, so the view stays at the end as that grows.
    <div class="transcript" role="log" aria-label="Transcript" tabIndex={0}>
      <div class="column">
        {events?.[0] && events[0].id! > 1 && (
          <Action role="viewer" run={loadEarlier}>
            Show earlier
          </Action>
        )}
        {events?.every((event) => event.type === "changed") && (
          <Empty>Ask for something, drop a file here, or open the sandbox's terminal.</Empty>
        )}
        {events?.map((event) => (
          <Fragment key={event.id}>{show(event)}</Fragment>
        ))}
        {live?.kind === "text" && <Markdown text={live.text} />}
        {requests?.map((request) => (
          <RequestCard key={request.id} thread={id} request={request} />
        ))}
      </div>
    </div>
  );
}

function readable(json: string) {
  try {
    const values = Object.values(JSON.parse(json));
    return values
      .map((value) => (typeof value === "string" ? value : JSON.stringify(value)))
      .join("\n");
  } catch {
    return json;
  }
}

function ToolCall(props: { name: string; arguments: string; result?: any; live?: Live }) {
  const { result, live } = props;
  const given = readable(props.arguments);
  return (
    <>
      <details class={result?.error ? "call failed" : "call"} open={!!live}>
        <summary>
          <strong>{props.name.replace(/_+/g, " ")}</strong>{" "}
          <code class="clip">{given.slice(0, 200)}</code>
          {!result && <span class="muted">…</span>}
        </summary>
        <pre tabIndex={0}>{given}</pre>
        {(result || live) && <pre tabIndex={0}>{result?.text ?? live!.text.slice(-5000)}</pre>}
      </details>
      {result?.images.map((image: { type: string; base64: string }) => (
        <img src={`data:${image.type};base64,${image.base64}`} alt={`From ${props.name}`} />
      ))}
    </>
  );
}

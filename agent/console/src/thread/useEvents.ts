import { useEffect, useState } from "preact/hooks";
import { call, follow, type ThreadEvent } from "../api";
import { refresh } from "../hooks";

export type Live = { kind: "text" | "output"; call: string | null; text: string; end: number };
const PAGE = 60;
const NEWS = [
  "run",
  "request",
  "answer",
  "changed",
  "compacted",
  "checkpoint",
  "reply",
  "document",
];

/** A thread's latest events, kept up to date. Earlier ones are fetched only on request. */
export function useEvents(id: string) {
  const [events, setEvents] = useState<ThreadEvent[]>();
  const [live, setLive] = useState<Live>();
  const [connected, setConnected] = useState(true);
  const page = async (query = "") =>
    (await call<{ items: ThreadEvent[] }>("GET", `/threads/${id}/transcript?limit=${PAGE}${query}`))
      .items;

  function onEvent(event: ThreadEvent) {
    const { kind, call, offset, text } = event.data;
    if (event.type === "live") {
      return setLive((old) => {
        const before = offset && old && old.call === call && old.end <= offset ? old.text : "";
        return {
          kind,
          call,
          text: (before + text).slice(-200_000),
          end: offset + [...text].length,
        };
      });
    }
    setEvents((old) => [...old!, event]);
    if (["reply", "result"].includes(event.type) || event.data.status?.match(/ed$|out$/))
      setLive(undefined);
    if (NEWS.includes(event.type)) refresh();
  }

  useEffect(() => {
    const stop = new AbortController();
    page().then(
      (latest) => {
        setEvents(latest);
        refresh(); // What the page has fetched so far may be older than these events.
        const path = `/threads/${id}/events?live=true&after=${latest.at(-1)?.id ?? 0}`;
        follow(path, stop.signal, onEvent, setConnected);
      },
      () => setConnected(false),
    );
    return () => stop.abort();
  }, [id]);

  async function loadEarlier() {
    const earlier = await page(`&before=${events![0].id}`);
    setEvents((old) => [...earlier, ...old!]);
  }
  return { events, live, connected, loadEarlier };
}

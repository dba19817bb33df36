import { useLayoutEffect, useState } from "preact/hooks";
import { go, useListener, useRoute } from "./hooks";
import { Agents } from "./pages/Agents";
import { Home } from "./pages/Home";
import { Knowledge } from "./pages/Knowledge";
import { Library } from "./pages/Library";
import { Members } from "./pages/Members";
import { Network } from "./pages/Network";
import { Policies } from "./pages/Policies";
import { Sandboxes } from "./pages/Sandboxes";
import { Search, Sidebar } from "./Sidebar";
import { Thread } from "./thread/Thread";

const PAGES = { Library, Agents, Knowledge, Sandboxes, Network, Policies, Members };

export function App() {
  const [page, id] = useRoute();
  const [menu, setMenu] = useState(false);
  const [searching, setSearching] = useState(false);
  const [problem, setProblem] = useState("");
  useLayoutEffect(() => setMenu(false), [page, id]);
  useListener("problem", (event: CustomEvent<string>) => setProblem(event.detail));
  useListener("keydown", (event: KeyboardEvent) => {
    if (event.key !== "k" || !(event.metaKey || event.ctrlKey)) return;
    event.preventDefault();
    setSearching(true);
  });
  const Page = Object.entries(PAGES).find(([name]) => name.toLowerCase() === page)?.[1] ?? Home;
  return (
    <div class={menu ? "app menu" : "app"}>
      <header class="bar">
        <button class="quiet" aria-expanded={menu} onClick={() => setMenu(!menu)}>
          Menu
        </button>
        <strong>sandboxd</strong>
      </header>
      <Sidebar
        pages={Object.keys(PAGES)}
        current={page === "threads" ? id : page}
        onSearch={() => setSearching(true)}
      />
      <main>
        {page === "threads" && id ? <Thread key={id} id={id} /> : <Page key={id} id={id} />}
      </main>
      {searching && (
        <Search
          onClose={(thread) => {
            setSearching(false);
            if (thread) go("threads", thread);
          }}
        />
      )}
      {problem && (
        // A popover, so that it shows above a dialog too.
        <div
          key={problem}
          class="toast"
          role="alert"
          popover="auto"
          ref={(toast) => toast?.showPopover()}
          onToggle={(event) => event.newState === "closed" && setProblem("")}
        >
          {problem}
        </div>
      )}
    </div>
  );
}

import { createContext } from "preact";
import { useContext, useEffect, useLayoutEffect, useState } from "preact/hooks";
import { call, type Of } from "./api";

const ROLES = ["viewer", "runner", "builder", "admin"];
export const Me = createContext<Of<"Token">>(null!);

export function useRole(role: Of<"Role">) {
  return ROLES.indexOf(useContext(Me).role) >= ROLES.indexOf(role);
}

/** Listen to the window. `useEffect` would start after the next paint, and miss events until then. */
export function useListener(name: string, listener: (event: any) => void) {
  useLayoutEffect(() => {
    addEventListener(name, listener);
    return () => removeEventListener(name, listener);
  }, []);
}

/** Have everything on the page fetch its data again. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** Do something for the user. A failure is shown, and the answer says whether it worked. */
export async function act(work: () => unknown) {
  try {
    await work();
    return true;
  } catch (error) {
    dispatchEvent(new CustomEvent("problem", { detail: (error as Error).message }));
    return false;
  } finally {
    refresh();
  }
}

/** Undefined while it loads, null if it is not there. It follows `refresh`, and may also poll. */
export function useGet<T>(path: string | null, seconds = 0) {
  const [state, setState] = useState<{ path: string; value: T | null }>();
  useEffect(() => {
    if (!path) return;
    let current = true;
    let loading = false;
    let again = false;
    async function load() {
      if ((again = loading)) return;
      loading = true;
      const value = await call<T>("GET", path!).catch((error) => (error.status ? null : undefined));
      if (current && value !== undefined) setState({ path: path!, value });
      loading = false;
      if (current && again) load();
    }
    load();
    addEventListener("refresh", load);
    const timer = seconds && setInterval(() => document.hidden || load(), seconds * 1000);
    return () => {
      current = false;
      removeEventListener("refresh", load);
      clearInterval(timer);
    };
  }, [path]);
  return state?.path === path ? state.value : undefined;
}

export function useList<T>(path: string | null, seconds = 0) {
  const page = useGet<{ items: T[] }>(path, seconds);
  return page === null ? [] : page?.items;
}

export function useRoute() {
  const read = () => location.hash.slice(2).split("/");
  const [route, setRoute] = useState(read);
  useListener("hashchange", () => setRoute(read()));
  return route;
}

export const go = (...route: string[]) => void (location.hash = `/${route.join("/")}`);

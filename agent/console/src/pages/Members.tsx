import { useState } from "preact/hooks";
import { call, type Of } from "../api";
import { useList } from "../hooks";
import { Action, Dialog, Field, Form, Page, Table, when, type Values } from "../ui";

export function Members() {
  const [made, setMade] = useState<Of<"Token">>();
  const create = async ({ member, role, days }: Values) =>
    setMade(await call("POST", "/tokens", { member, role, seconds: days ? +days * 86400 : null }));
  return (
    <Page
      title="Members"
      about="A viewer can only look. A runner also runs code and agents. A builder also edits agents. An admin also manages members and policies."
    >
      <Table
        rows={useList<Of<"Token">>("/tokens")}
        empty="Make a token for each person or program."
        columns={{
          Member: (token) => token.member,
          Role: (token) => token.role,
          Made: (token) => when(token.created_at),
          Expires: (token) => when(token.expires_at) || "never",
          Actions: (token) => (
            <Action
              role="admin"
              confirm={`This token of ${token.member} stops working at once.`}
              run={() => call("DELETE", `/tokens/${token.id}`)}
            >
              Revoke
            </Action>
          ),
        }}
      />
      <Form inline role="admin" submit="Make a token" run={create}>
        <Field label="Member" name="member" required />
        <Field label="Role" name="role" options={["viewer", "runner", "builder", "admin"]} />
        <Field label="Days until it expires" name="days" type="number" hint="never" />
      </Form>
      {made && (
        <Dialog title={`The token of ${made.member}`} onClose={() => setMade(undefined)}>
          <p>Copy it now. It cannot be shown again.</p>
          <pre tabIndex={0}>{made.secret}</pre>
        </Dialog>
      )}
    </Page>
  );
}

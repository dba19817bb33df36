import type { Of } from "../api";
import { Field } from "../ui";

type Props = { limits: Pick<Of<"Agent">, "max_steps" | "max_cost">; inherited?: string };

/** The fields for a run's limits on steps and cost. `inherited` says what an empty one means. */
export function RunLimits({ limits, inherited }: Props) {
  return (
    <>
      <Field
        label="Most steps in a run"
        name="max_steps"
        type="number"
        value={limits.max_steps}
        hint={inherited ?? "500"}
      />
      <Field
        label="Most dollars for a run"
        name="max_cost"
        value={limits.max_cost}
        hint={inherited ?? "no limit"}
      />
    </>
  );
}

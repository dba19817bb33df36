"""Every way in which a sandbox's state may change."""

from sandboxd.protocol.records import State
from sandboxd.runtime import Status

TRANSITIONS = {
    # It has been made, or making it failed.
    State.STARTING: {State.AWAKE, State.DELETED},
    # It was frozen, or its container stopped.
    State.AWAKE: {State.ASLEEP, State.DEEP_ASLEEP, State.DELETED},
    # It was thawed, or its container stopped.
    State.ASLEEP: {State.AWAKE, State.DEEP_ASLEEP, State.DELETED},
    # It was started, or was found to be frozen after all.
    State.DEEP_ASLEEP: {State.AWAKE, State.ASLEEP, State.DELETED},
    State.DELETED: set(),
}

# A container that has stopped or vanished is a normal state: the next use brings it back.
STATE_OF = {
    Status.RUNNING: State.AWAKE,
    Status.FROZEN: State.ASLEEP,
    Status.STOPPED: State.DEEP_ASLEEP,
    Status.MISSING: State.DEEP_ASLEEP,
}

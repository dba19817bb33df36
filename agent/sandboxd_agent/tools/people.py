"""Tools that concern the person: asking them, and the document that is shared with them.

The docstrings of tools are sent to the model. A docstring on a class of arguments would be too.
"""

from pydantic import Field

from . import Arguments, Outcome, ToolUse, tool

MAX_DOCUMENT = 20_000


class NeedsAnswer(Exception):
    """A call cannot go on without a person. It is made again once one has answered.

    The exception's two arguments are the kind and the text of the request to put to them.
    """


class AskUser(Arguments):
    question: str


class UpdateDocument(Arguments):
    text: str = Field(max_length=MAX_DOCUMENT)


@tool()
async def ask_user(use: ToolUse, given: AskUser) -> Outcome:
    """Ask the user something that only they can tell you, and wait for the answer."""
    if not (answer := use.thread.history.answers.get(use.call.key)):
        raise NeedsAnswer("question", given.question)
    return Outcome(answer["text"] or "[The user gave no answer.]")


@tool()
async def update_context_document(use: ToolUse, given: UpdateDocument) -> Outcome:
    """Replace the Thread Context Document: exact figures, corrections, decisions and your plan.

    It is kept whole when the conversation is compacted.
    """
    event = ("document", {"text": given.text, "by": None})
    return Outcome("Saved.", events=[event], row={"document": given.text})

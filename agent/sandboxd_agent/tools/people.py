"""Tools that concern the person: asking them, and the document that is shared with them."""

from pydantic import Field

from . import Arguments, Outcome, ToolUse, tool

MAX_DOCUMENT = 20_000


class NeedsAnswer(Exception):
    """With a request's kind and text. The call is made again once a person has answered."""


class Question(Arguments):
    question: str


class Document(Arguments):
    text: str = Field(max_length=MAX_DOCUMENT)


@tool()
async def ask_user(use: ToolUse, given: Question) -> Outcome:
    """Ask the user something that only they can tell you, and wait for the answer."""
    if not (answer := use.thread.history.answers.get(use.call.key)):
        raise NeedsAnswer("question", given.question)
    return Outcome(answer["text"] or "[The user gave no answer.]")


@tool()
async def update_context_document(use: ToolUse, given: Document) -> Outcome:
    """Replace the Thread Context Document: exact figures, corrections, decisions and your plan.

    It is kept whole when the conversation is compacted.
    """
    note = ("document", {"text": given.text, "by": None})
    return Outcome("Saved.", events=[note], row={"document": given.text})

"""Makes one request to a model through pydantic-ai, and works out what a failure means."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai import messages as m
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from sandboxd.errors import Invalid
from sandboxd_agent.threads.history import Turn

from . import messages, servers
from .records import Abilities, ModelFailed, Rejected, Reply, ToolOffer, Unavailable, WindowExceeded

_EXTRAS = ("bedrock", "google", "mistral")
"""The providers whose SDK is installed only with the package's extra of that name."""
_MAY_BE_SELF_HOSTED = ("openai", "ollama", "vllm")
_LONGEST_REASON = 2000
"""How many characters of a provider's error are kept."""

# Self-hosted servers answer 400 or 500 to all of these, so only their words tell them apart.
_TOO_LONG = re.compile(r"exceeds? the (available )?context|context size has been exceeded", re.I)
_WINDOW = re.compile(r"(?:available context size \(|maximum context length is )(\d+) tokens")
_ROLES = re.compile(r"must alternate|unexpected role", re.I)
_IMAGES = re.compile(r"image input|multimodal", re.I)
_UNREADABLE = re.compile(r"failed to parse (input|tool call)|error parsing tool call", re.I)
_STORE = re.compile(r"\bstore\b")


def _make_model(name: str) -> Model:
    """Return pydantic-ai's model of this name, or raise `Invalid` with why it cannot be used."""
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"  # This also stops its online check for a version.
    os.environ.setdefault("AWS_MAX_ATTEMPTS", "1")  # Bedrock's SDK takes no `max_retries`.
    try:
        model = infer_model(name)
    except (exceptions.UserError, ValueError, ImportError) as error:
        extra = next((extra for extra in _EXTRAS if name.startswith(extra)), None)
        if extra and isinstance(error, ImportError):
            raise Invalid(
                f"The model {name!r} needs an extra: run `pip install '.[{extra}]'` in sandboxd's"
                " directory, with its environment active."
            ) from None
        raise Invalid(f"The model {name!r} cannot be used: {error}") from None
    if not any(kind.__name__ == "OpenAIChatModel" for kind in type(model).__mro__):
        return model
    # Without this, the library would make up a finish reason for a stream that broke off.
    options: dict[str, Any] = {"profile": {"openai_chat_streaming_requires_finish_reason": True}}
    return type(model)(model.model_name, provider=model.provider, **options)  # type: ignore[arg-type,call-arg]


class Provider:
    """One model at its provider. Making a `Provider` blocks, as it imports the provider's SDK."""

    def __init__(self, name: str) -> None:
        self._model = _make_model(name)
        self.window = self._model.context_window
        self.sees_images = self._model.profile.get("supports_image_input", True)
        self._roles_alternate = False
        """Whether the server has objected that the user and the model must speak by turns."""
        self._takes_store = self._model.system in ("openai", "azure")
        """Whether to send OpenAI's field `store`. It becomes false if the server objects to it."""
        self._server: httpx2.AsyncClient | None = None
        """A client for asking the server about its model, if the server may be self-hosted."""
        hosted = httpx2.URL(self._model.base_url or "").host.endswith(("openai.com", "ollama.com"))
        if self._model.system in _MAY_BE_SELF_HOSTED and not hosted:
            key = self._model.client.api_key  # type: ignore[attr-defined]
            self._server = httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"})

    async def ask_server(self) -> Abilities | None:
        """Return the abilities that a self-hosted server reports for the model, if it does."""
        if not (self._server and self._model.base_url):
            return None
        return await servers.ask(self._server, self._model.base_url, self._model.model_name)

    async def ask(
        self,
        instructions: str,
        turns: Sequence[Turn],
        tools: Sequence[ToolOffer],
        on_text: Callable[[str | None], None],
        max_tokens: int | None,
    ) -> Reply:
        """Return the model's reply, or raise `ModelFailed`. `Models.ask` explains the arguments.

        The request is repeated only if the server objects to its form and that can be mended.
        """
        parameters = ModelRequestParameters(
            function_tools=[_definition_of(tool) for tool in tools],
            instruction_parts=[m.InstructionPart(instructions)],
        )
        while True:
            alternate, takes_store = self._roles_alternate, self._takes_store
            settings = ModelSettings(cache=bool(tools), max_retries=0)
            if max_tokens:
                settings["max_tokens"] = max_tokens
            if takes_store:  # OpenAI keeps each conversation unless it is told not to.
                settings["openai_store"] = False  # type: ignore[typeddict-unknown-key]
            history = messages.of_turns(turns, alternate)
            try:
                return await self._stream(history, settings, parameters, on_text)
            except (exceptions.AgentRunError, exceptions.UserError) as error:
                words = str(error)
                if _ROLES.search(words) and not alternate:
                    self._roles_alternate = True
                elif self._server and takes_store and _is_rejection(error) and _STORE.search(words):
                    self._takes_store = False  # A server that is not OpenAI's has no such field.
                elif _UNREADABLE.search(words):
                    return Reply()
                elif refusal := _refusal(error):
                    return Reply(refusal=refusal)
                else:
                    raise _failure_of(error, any(turn.images for turn in turns)) from None

    async def _stream(
        self,
        history: list[m.ModelMessage],
        settings: ModelSettings,
        parameters: ModelRequestParameters,
        on_text: Callable[[str | None], None],
    ) -> Reply:
        """Make one request, and give the reply's text to `on_text` as it comes."""
        async with model_request_stream(
            self._model, history, model_settings=settings, model_request_parameters=parameters
        ) as stream:
            async for event in stream:
                match event:
                    case m.PartStartEvent(part=m.TextPart(content=text)):
                        on_text(text)
                    case m.PartDeltaEvent(delta=m.TextPartDelta(content_delta=text)):
                        on_text(text)
            response = stream.get()
        # The response's `state` will not do: Bedrock's is complete even if the stream broke off.
        ending = response.finish_reason or (response.provider_details or {}).get("finish_reason")
        if ending in (None, "error", "OTHER"):
            raise Unavailable(f"The provider's stream ended early ({ending or 'no reason given'}).")
        return messages.reply_of(response)


def _definition_of(tool: ToolOffer) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=tool.schema,
        strict=False,
    )


def _is_rejection(error: Exception) -> bool:
    """Return whether the provider, or pydantic-ai for it, found fault with the request itself."""
    return isinstance(error, exceptions.ModelRequestRejectedError | exceptions.UserError)


def _refusal(error: Exception) -> str | None:
    """Return the provider's words if the error is its refusal of the conversation's content."""
    code = getattr(error, "provider_error_code", None)
    codes = ("content_filter", "content_policy_violation", "invalid_prompt")
    refused = isinstance(error, exceptions.ContentFilterError) or code in codes
    return str(error)[:_LONGEST_REASON] if refused else None


def _failure_of(error: Exception, has_images: bool) -> ModelFailed:
    """Turn pydantic-ai's error into the kind of `ModelFailed` that says what may help."""
    words = str(error)[:_LONGEST_REASON]
    status = getattr(error, "status_code", None) or 500
    if isinstance(error, exceptions.ModelContextWindowExceededError) or _TOO_LONG.search(words):
        named = _WINDOW.search(words)
        return WindowExceeded(words, int(named[1]) if named else None)
    if status == 413 and not has_images:
        return WindowExceeded(words)
    refused = f"The model's provider refused: {words}"
    if isinstance(error, exceptions.ModelAuthenticationError | exceptions.ModelQuotaExceededError):
        return ModelFailed(refused)
    if _is_rejection(error) or _IMAGES.search(words) or _ROLES.search(words):
        return Rejected(refused)
    if status < 500 and status not in (408, 409, 429):
        return ModelFailed(refused)
    return Unavailable(words, getattr(error, "retry_after", None))

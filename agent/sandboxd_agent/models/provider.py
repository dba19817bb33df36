"""One model at its provider, through pydantic-ai: a single request, and what its failure means."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import httpx2
from pydantic_ai import exceptions as failures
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
_MAY_BE_SELF_HOSTED = ("openai", "ollama", "vllm")
_LONGEST_REASON = 2000

# Self-hosted servers answer 400 or 500 to all of these, so only their words tell them apart.
_TOO_LONG = re.compile(r"exceeds? the (available )?context|context size has been exceeded", re.I)
_WINDOW = re.compile(r"(?:available context size \(|maximum context length is )(\d+) tokens")
_ROLES = re.compile(r"must alternate|unexpected role", re.I)
_IMAGES = re.compile(r"image input|multimodal", re.I)
_UNREADABLE = re.compile(r"failed to parse (input|tool call)|error parsing tool call", re.I)
_STORE = re.compile(r"\bstore\b")


def _model(name: str) -> Model:
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"  # With the banner goes its call home for a version.
    os.environ.setdefault("AWS_MAX_ATTEMPTS", "1")  # Bedrock's SDK has no setting for a request.
    try:
        model = infer_model(name)
    except (failures.UserError, ValueError, ImportError) as error:
        extra = next((extra for extra in _EXTRAS if name.startswith(extra)), None)
        if extra and isinstance(error, ImportError):
            raise Invalid(
                f"The model {name!r} needs an extra: run `pip install '.[{extra}]'` in sandboxd's"
                " directory, with its environment active."
            ) from None
        raise Invalid(f"The model {name!r} cannot be used: {error}") from None
    if not any(kind.__name__ == "OpenAIChatModel" for kind in type(model).__mro__):
        return model
    # Or the library would make up a finish reason for a stream that broke off.
    options: dict[str, Any] = {"profile": {"openai_chat_streaming_requires_finish_reason": True}}
    return type(model)(model.model_name, provider=model.provider, **options)  # type: ignore[arg-type,call-arg]


class Provider:
    """Making one blocks, as it imports the provider's SDK."""

    def __init__(self, name: str) -> None:
        self._model = _model(name)
        self.window = self._model.context_window
        self.sees_images = self._model.profile.get("supports_image_input", True)
        # These two change once the server has objected.
        self._roles_alternate = False
        self._takes_store = self._model.system in ("openai", "azure")
        self._server: httpx2.AsyncClient | None = None
        hosted = httpx2.URL(self._model.base_url or "").host.endswith(("openai.com", "ollama.com"))
        if self._model.system in _MAY_BE_SELF_HOSTED and not hosted:
            key = self._model.client.api_key  # type: ignore[attr-defined]
            self._server = httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"})

    async def ask_server(self) -> Abilities | None:
        """What a self-hosted server tells of the model."""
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
        while True:
            alternate, takes_store = self._roles_alternate, self._takes_store
            settings = ModelSettings(cache=bool(tools), max_retries=0)
            if max_tokens:
                settings["max_tokens"] = max_tokens
            if takes_store:  # OpenAI keeps each conversation unless it is told not to.
                settings["openai_store"] = False  # type: ignore[typeddict-unknown-key]
            history = messages.of_turns(turns, alternate)
            try:
                return await self._stream(instructions, history, tools, settings, on_text)
            except (failures.AgentRunError, failures.UserError) as error:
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
                    raise _meaning(error, any(turn.images for turn in turns)) from None

    async def _stream(
        self,
        instructions: str,
        history: list[m.ModelMessage],
        tools: Sequence[ToolOffer],
        settings: ModelSettings,
        on_text: Callable[[str | None], None],
    ) -> Reply:
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.schema,
                    strict=False,
                )
                for tool in tools
            ],
            instruction_parts=[m.InstructionPart(instructions)],
        )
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


def _is_rejection(error: Exception) -> bool:
    return isinstance(error, failures.ModelRequestRejectedError | failures.UserError)


def _refusal(error: Exception) -> str | None:
    """The provider's words, if this is its refusal of the conversation's content."""
    code = getattr(error, "provider_error_code", None)
    codes = ("content_filter", "content_policy_violation", "invalid_prompt")
    refused = isinstance(error, failures.ContentFilterError) or code in codes
    return str(error)[:_LONGEST_REASON] if refused else None


def _meaning(error: Exception, has_images: bool) -> ModelFailed:
    words, status = str(error)[:_LONGEST_REASON], getattr(error, "status_code", None) or 500
    if isinstance(error, failures.ModelContextWindowExceededError) or _TOO_LONG.search(words):
        named = _WINDOW.search(words)
        return WindowExceeded(words, int(named[1]) if named else None)
    if status == 413 and not has_images:
        return WindowExceeded(words)
    refused = f"The model's provider refused: {words}"
    if isinstance(error, failures.ModelAuthenticationError | failures.ModelQuotaExceededError):
        return ModelFailed(refused)
    if _is_rejection(error) or _IMAGES.search(words) or _ROLES.search(words):
        return Rejected(refused)
    if status < 500 and status not in (408, 409, 429):
        return ModelFailed(refused)
    return Unavailable(words, getattr(error, "retry_after", None))

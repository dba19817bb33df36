"""Asks a self-hosted model server what its model can take. No table of models can know that."""

from contextlib import suppress
from typing import Any

import httpx2

from .records import Abilities

_SECONDS, _LOAD_SECONDS = 5, 300
"""How long to wait for an ordinary answer, and for one that may have to load the model first."""


async def ask(client: httpx2.AsyncClient, base_url: str, model: str) -> Abilities | None:
    """Return the model's abilities, or None if the server does not tell them.

    `base_url` is the address of the server's OpenAI-compatible API.
    """
    api = base_url.rstrip("/")
    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
        listed = (await client.get(f"{api}/models", timeout=_SECONDS)).json()["data"]
        # llama.cpp serves its one model under whatever name is asked for.
        entry = next((each for each in listed if each["id"] == model), listed[0])
        if entry.get("max_model_len"):  # vLLM and SGLang list the window with the model.
            return Abilities(int(entry["max_model_len"]))
        ask_further = _ask_llama_cpp if entry.get("owned_by") == "llamacpp" else _ask_ollama
        return await ask_further(client, api.removesuffix("/v1"), model)
    return None


async def _ask_llama_cpp(client: httpx2.AsyncClient, root: str, model: str) -> Abilities:
    answer = await client.get(f"{root}/props", params={"model": model}, timeout=_LOAD_SECONDS)
    props = answer.json()
    window = int(props["default_generation_settings"]["n_ctx"])
    return Abilities(window, props.get("modalities", {}).get("vision", True))


async def _ask_ollama(client: httpx2.AsyncClient, root: str, model: str) -> Abilities | None:
    async def post(route: str, seconds: float) -> Any:
        answer = await client.post(f"{root}/api/{route}", json={"model": model}, timeout=seconds)
        return answer.raise_for_status().json()

    sees_images = "vision" in (await post("show", _SECONDS))["capabilities"]
    # The window depends on the memory that is free, so it is known only once the model is loaded.
    await post("generate", _LOAD_SECONDS)
    for loaded in (await client.get(f"{root}/api/ps", timeout=_SECONDS)).json()["models"]:
        if loaded["name"].lower() in (model.lower(), f"{model.lower()}:latest"):
            return Abilities(int(loaded["context_length"]), sees_images, truncates=True)
    return None

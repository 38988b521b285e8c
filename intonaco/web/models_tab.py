"""The cards of the models in use, and a control to select other models on a local page."""

from pathlib import Path
from typing import Any

import gradio as gr

from ..models import (
    BUNDLED_MODELS,
    FILL_TASK_BY_KIND,
    get_model_kind,
    is_hub_inpainter,
    load_pipeline,
    resolve_model_name,
)
from ..pipelines.errors import IntonacoError
from ..pipelines.loading import INDEX_NAME
from ..reports.markdown import escape_markdown
from ..reports.model_card import render_model_card
from .endpoints import convert_errors
from .store import ProjectStore

PRIVATE: dict[str, Any] = {"api_visibility": "private"}
INPAINTER_KEYS = ("inpainter", "lora", "controlnet")


def resolve_typed_name(name: str) -> str:
    """Return an absolute directory, or else the name. A mistyped path must not be looked up on the Hub."""
    path = Path(name).expanduser()
    if path.is_file():
        raise IntonacoError(f"{name} is a file; give the model's directory, which has {INDEX_NAME}.")
    if not path.is_dir():
        if path.is_absolute() or (len(path.parts) > 1 and path.parent.is_dir()):
            raise IntonacoError(f"There is no directory {path}.")
        return name
    if not (path / INDEX_NAME).exists() and (models := sorted(path.glob(f"*/{INDEX_NAME}"))):
        raise IntonacoError(f"{name} holds several models; give one of them, such as {models[0].parent}.")
    return str(path.resolve())


def describe_model(kind: str, model: str | None, is_public: bool) -> tuple[str, str]:
    """Return the Markdown that names the model in use, and its card."""
    source = resolve_model_name(model, kind)
    name = "the bundled model" if source == BUNDLED_MODELS[kind] else source
    name = name.name if is_public and isinstance(name, Path) else name
    heading = f"**In use for {kind}s:** {escape_markdown(str(name))}"
    try:
        return heading, render_model_card(load_pipeline(FILL_TASK_BY_KIND[kind], model)).split("---\n", 2)[2]
    except IntonacoError as error:  # A model that was selected earlier may have moved.
        return heading, escape_markdown(str(error))


def add_models_tab(store: ProjectStore) -> None:
    def describe_models() -> list[str]:
        models = store.read_models()
        texts = [text for kind in FILL_TASK_BY_KIND for text in describe_model(kind, models.get(kind), store.is_public)]
        names = ", with ".join(escape_markdown(models[key]) for key in INPAINTER_KEYS if key in models)
        return [names and f"**In use for all fills:** {names}. The models below detect and clean.", *texts]

    @convert_errors()
    def select_model(name: str, *adapters: str) -> list[str]:
        if not name.strip():
            raise IntonacoError("Type a model directory or a Hub id.")
        model, kept = resolve_typed_name(name.strip()), store.read_models().items()
        models = {kind: value for kind, value in kept if kind not in INPAINTER_KEYS}
        if is_hub_inpainter(model):
            load_pipeline("restore", model)
            names = (model, *(adapter.strip() and str(Path(adapter.strip()).expanduser()) for adapter in adapters))
            models |= {key: value for key, value in zip(INPAINTER_KEYS, names, strict=True) if value}
        else:
            load_pipeline(FILL_TASK_BY_KIND[kind := get_model_kind(model)], model)
            models[kind] = model
        store.write_models(models)
        return describe_models()

    def reset_models() -> list[str]:
        store.write_models({})
        return describe_models()

    with gr.Tab("Models", id="models") as tab:
        if not store.is_public:
            with gr.Row(equal_height=True):
                name = gr.Textbox(
                    show_label=False, container=False, placeholder="A model directory or a Hub id", scale=4
                )
                use_button, reset_button = gr.Button("Use this model", variant="primary"), gr.Button("Use the defaults")
            with gr.Accordion("Adapters, if the model is a pretrained inpainter from diffusers", open=False), gr.Row():
                adapters = [gr.Textbox(label="LoRA"), gr.Textbox(label="ControlNet, for the sketch")]
        texts = [gr.Markdown(latex_delimiters=[], elem_classes="model-name")]
        with gr.Row():
            for kind in FILL_TASK_BY_KIND:
                with gr.Column(min_width=320):
                    texts.append(gr.Markdown(latex_delimiters=[], elem_id=f"{kind}-model", elem_classes="model-name"))
                    texts.append(gr.Markdown(latex_delimiters=[], container=True, elem_classes="model-card"))
    tab.select(describe_models, None, texts, **PRIVATE)
    if not store.is_public:
        gr.on([use_button.click, name.submit], select_model, [name, *adapters], texts, **PRIVATE)
        reset_button.click(reset_models, None, texts, **PRIVATE)

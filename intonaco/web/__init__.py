"""The browser page."""

import os
from contextlib import suppress
from pathlib import Path
from threading import Thread

import gradio as gr
import torch
from starlette.routing import Mount

from ..jobs.serving import MAX_SERVED_BYTES
from ..models import PIPELINE_CLASSES, load_pipeline
from ..pipelines.errors import IntonacoError
from .endpoints import add_endpoints
from .models_tab import add_models_tab
from .server import EDITOR_PATH, collect_garbage_forever, create_editor_app
from .store import ProjectStore, get_projects_directory
from .store_routes import LOOPBACK_HOSTS

HOUR = 3600
THEME = gr.themes.Base(
    primary_hue="orange",
    neutral_hue="stone",
    radius_size="md",
    font=["system-ui", "sans-serif"],
    font_mono=["monospace"],
).set(
    body_background_fill="#faf7f2",
    body_text_color_subdued="*neutral_600",
    color_accent="#c9572a",
    button_primary_background_fill="#b4491f",
    button_primary_background_fill_dark="#b4491f",
    button_primary_background_fill_hover="#963a15",
    button_primary_background_fill_hover_dark="#c9572a",
)
HEADER = """<h1>Intonaco</h1>
<p>Virtual restoration of murals and historical buildings. A fill never changes an original pixel.</p>"""
TAB_TITLES = {"restore": "Restore", "clean": "Clean", "rebuild": "Rebuild", "survey": "Survey"}
# There is one editor, which moves to the tab that is shown.
MOUNT_SCRIPT = f"""
const root = (window.gradio_config?.root ?? location.origin).replace(/\\/$/, "");
import(`${{root}}{EDITOR_PATH}/static/main.js`).then((module) => module.mountEditor(element, props.task));
"""


def build_page(store: ProjectStore) -> gr.Blocks:
    """A public page has no control through which a visitor could name a model or a path."""
    with gr.Blocks(title="Intonaco", analytics_enabled=False, fill_width=True, delete_cache=(HOUR // 6, HOUR)) as page:
        gr.HTML(HEADER, elem_id="header")
        with gr.Tabs(elem_id="tabs"):
            for task, title in TAB_TITLES.items():
                with gr.Tab(title, id=task):
                    gr.HTML("", js_on_load=MOUNT_SCRIPT, apply_default_css=False, elem_classes="mount", task=task)
            add_models_tab(store)
        add_endpoints()
    page.queue(max_size=16)
    return page


def launch_page(host: str | None = None, port: int | None = None, open_browser: bool = False) -> None:
    address = host or os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
    is_shared = "SPACE_ID" in os.environ or os.environ.get("GRADIO_SHARE", "").lower() == "true"
    # Jobs run on other threads. If this one kept OpenMP workers too, theirs would sleep between operations.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    for task in PIPELINE_CLASSES:  # ZeroGPU needs the models loaded before the server starts.
        for backbone in load_pipeline(task).backbones.values():
            with suppress(IntonacoError):  # A job that needs it reports the error on the page.
                backbone.load_network()
    store = ProjectStore(get_projects_directory(), is_public=is_shared or address not in LOOPBACK_HOSTS)
    page = build_page(store)
    Thread(target=collect_garbage_forever, args=(store,), daemon=True).start()
    torch.set_num_threads(thread_count)
    page.launch(
        server_name=host,
        server_port=port,
        inbrowser=open_browser,
        theme=THEME,
        css_paths=Path(__file__).with_name("page.css"),
        max_file_size=MAX_SERVED_BYTES,
        footer_links=["api"],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        app_kwargs={"routes": [Mount(EDITOR_PATH, create_editor_app(store))]},
    )

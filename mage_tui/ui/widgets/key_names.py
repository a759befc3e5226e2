"""Names keys in hints and sentences, as the user has bound them."""

from textual.binding import Binding

from mage_tui.ui.textual_private import active_app


def key_for(binding_id: str, usual: str) -> str:
    """`usual` is how the binding's own key is written in this place."""
    app = active_app.get(None)
    if app is None or (keys := getattr(app, "rebound", {}).get(binding_id)) is None:
        return usual
    return app.get_key_display(Binding(keys[0], ""))


def close_key() -> str:
    return key_for("dialog.close", "esc")

_AS_ON_MACOS = """
import billiard.context as context
context._default_context._default_context = context._concrete_contexts["spawn"]
"""


def spawning(folder):
    """The variables under which Celery starts its children as it does on macOS: each as a new interpreter."""
    (folder / "sitecustomize.py").write_text(_AS_ON_MACOS)
    return {"PYTHONPATH": str(folder)}

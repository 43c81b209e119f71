"""Evaluation of converted speech: metrics, reports and listening tests."""

import base64


def encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render_template(template_name: str, **values: object) -> str:
    """Render a file of the `templates` directory, with HTML escaping of all `values`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template_name).render(values)

"""The model report: one self-contained HTML page, rendered from the Jinja2 templates in `templates`."""

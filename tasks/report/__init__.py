"""Summaries of runs and models, as Markdown, charts and an HTML page."""

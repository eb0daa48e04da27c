"""Gemini CLI's plugin. This file is empty, because the hook imports it."""

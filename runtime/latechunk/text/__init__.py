"""From text to windows of token ids. Nothing here knows of a back end."""

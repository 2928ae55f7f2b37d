"""The frame on which every app builds its pages. See "The portal" in docs/architecture.md."""

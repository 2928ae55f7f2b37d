"""The portal's search, and the index that finds an identifier by any part of it."""

#!/usr/bin/env python
from broker.site.cli import main

if __name__ == "__main__":
    main()

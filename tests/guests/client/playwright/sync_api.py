class BrowserType:
    """The scorer wraps this method when it starts."""

    connect_over_cdp = None

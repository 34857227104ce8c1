"""The vendors' computer-use APIs, as agents. Each vendor's module imports its SDK, which is an extra."""

"""The user as an agent, who acts through a page in their own browser."""

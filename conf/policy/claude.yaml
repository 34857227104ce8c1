# Anthropic's computer-use API, as a teacher. Screenshots go to the vendor: see docs/reference/teachers.md.
agent: claude
model: claude-sonnet-5-6
api_key_env: ANTHROPIC_API_KEY
max_pixels: 1024000  # 1280x800. The vendor may shrink a larger picture, and clicks would then miss.
max_new_tokens: 8192
max_requests: 4
request_timeout: 300
give_up_seconds: 900

# A model on an OpenAI-compatible chat server: set policy.url and policy.model.
# `served` takes a key from the preset of that model's family, or else of policy.dialect. Its value here is for neither.
agent: endpoint
model: ""
dialect: ${served:dialect,calls}
max_pixels: ${served:max_pixels,2073600}
pixel_multiple: ${served:pixel_multiple,1}
prompt: ${served:prompt,plain}
screenshots: ${served:screenshots,1}
history: ${served:history,null}
describe_actions: ${served:describe_actions,true}
max_new_tokens: ${served:max_new_tokens,1024}
temperature: ${served:temperature,1.0}
image_processor: ${served:image_processor,{}}

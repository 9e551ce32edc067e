"""Images in registries: pushing, pulling, verifying, and the records and attachments that go with them."""

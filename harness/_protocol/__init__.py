"""The Responses API as data: exchanges, items, streams, conversations, canonical form and the service's rules."""

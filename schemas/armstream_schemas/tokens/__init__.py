"""Tokens for SASL OAUTHBEARER: `issuers` fetch one, and `provider` keeps one fresh."""

-- Both tables are cleared of what has expired by every attempt to log in, which is also all that adds to them.

-- The digest is keyed with the operator's password hash, so this table alone neither opens nor forges a session.
CREATE TABLE tallyhook.sessions (
    digest     bytea PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

CREATE TABLE tallyhook.login_attempts (
    name_digest bytea PRIMARY KEY,  -- not the name: people type their password into that field
    attempts    bigint NOT NULL,
    expires_at  timestamptz NOT NULL
);

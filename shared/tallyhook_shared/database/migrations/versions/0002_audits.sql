-------------------------------------------------------------------------------------------------------------- imports

ALTER TABLE tallyhook.orders
    ADD imported_status  text,                            -- as its row had it, so the row is known when it comes again
    ADD import_confirmed boolean NOT NULL DEFAULT false;  -- an audit has seen this imported order on the platform

--------------------------------------------------------------------------------------------------------------- audits

CREATE INDEX ON tallyhook.orders (created_at, id);

-- An audit is a task that makes one step at a time. This is how far it has come.
CREATE TABLE tallyhook.audits (
    id          bigint PRIMARY KEY DEFAULT nextval('tallyhook.ids'),
    agent_code  tallyhook.name NOT NULL,
    environment tallyhook.name NOT NULL,
    since       timestamptz NOT NULL,
    until       timestamptz NOT NULL,
    daily       boolean NOT NULL,
    stage       text NOT NULL DEFAULT 'window'
                CHECK (stage IN ('window', 'reversed', 'sift', 'confirm', 'done', 'failed')),
    page        integer NOT NULL DEFAULT 1,
    done        bigint NOT NULL DEFAULT 0,   -- of this stage's `total`
    total       bigint,
    sifted_at   timestamptz,                 -- with `sifted_id`, the last saved order that was looked for in the lists
    sifted_id   bigint NOT NULL DEFAULT 0,
    failures    integer NOT NULL DEFAULT 0,  -- calls in a row
    error       text,
    updated_at  timestamptz NOT NULL DEFAULT now(),
    CHECK (since < until)
);

-- One row for each order that an audit has met, however many pages repeat it.
CREATE TABLE tallyhook.audit_rows (
    audit_id bigint NOT NULL REFERENCES tallyhook.audits ON DELETE CASCADE,
    order_no tallyhook.name NOT NULL,
    finding  text NOT NULL,
    detail   text NOT NULL DEFAULT '',
    PRIMARY KEY (audit_id, order_no)
);
CREATE INDEX ON tallyhook.audit_rows (audit_id, order_no) WHERE finding = 'unconfirmed';

------------------------------------------------------------------------------------------------------------- restores

CREATE TABLE tallyhook.restores (
    first_version bigint PRIMARY KEY  -- above every version that was given out before the restore
);

-- An order that a restore lost may be saved again, and the merchant still remembers the version that it had reached.
CREATE FUNCTION tallyhook.first_version() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT max(first_version) FROM tallyhook.restores), 1);
END $$;
ALTER TABLE tallyhook.orders ALTER version SET DEFAULT tallyhook.first_version();

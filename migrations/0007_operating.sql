-- What the operator's commands keep and share. Their statements are in src/admin/sql.

-- Who replayed, discarded or purged what, and when. Retention leaves it alone.
CREATE TABLE outbox.actions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    action text NOT NULL,
    -- As the client gave it. `role` is what the database vouches for.
    actor text NOT NULL,
    role text NOT NULL DEFAULT session_user,
    note text,
    filter jsonb NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    -- NULL while it runs, and for good if it was interrupted.
    finished_at timestamptz,
    changed bigint NOT NULL DEFAULT 0
);

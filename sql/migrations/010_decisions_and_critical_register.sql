-- What users decided, in order. Nothing but `softabsa forget` removes a row.
create table decisions (
    decision_id varchar primary key,
    kind varchar not null,
    decided_at timestamp not null,
    content varchar not null, -- a JSON object
    position integer not null,
    is_applied boolean not null default false -- a label is copied into `labels` once
);

-- Each change of a critical complaint's status. Its last row is where it stands.
create table history.critical_changes (
    run_id varchar not null,
    position integer not null,
    review_id varchar not null,
    app_id varchar not null,
    aspect_id varchar not null,
    changed_on date not null,
    status varchar not null, -- flagged, borderline, confirmed, rejected or removed
    reason varchar not null,
    probability double
);

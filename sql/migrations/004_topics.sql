create table history.stability_audits (
    run_id varchar not null,
    substrate varchar not null,
    n_clauses integer not null,
    n_replicates integer not null,
    k integer not null,
    k_mode integer not null,
    k_min integer not null,
    k_max integer not null,
    is_mode_at_edge boolean not null,
    i_stab double not null,
    i_stab_low double not null,
    i_stab_high double not null,
    k_support double not null,
    aspect_stability double not null, -- the mean of the aspects' own
    coverage double not null
);

create table history.k_distribution (
    run_id varchar not null,
    k integer not null,
    n_replicates integer not null
);

create table history.topic_events (
    run_id varchar not null,
    aspect_id varchar not null,
    event varchar not null, -- birth, merge, split or retirement
    related_aspect_id varchar
);

-- The reviews that a run added to an emerging topic, by which later runs recognise it.
create table history.emerging_members (
    run_id varchar not null,
    topic_id varchar not null,
    topic_name varchar not null,
    review_id varchar not null,
    reviewed_on date not null
);

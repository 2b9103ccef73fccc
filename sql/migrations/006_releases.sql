-- How each release differs from the one that it replaced, on reviews that did not change.
create table history.releases (
    run_id varchar not null,
    replaced_run_id varchar,
    n_unchanged_reviews integer not null,
    n_restated_reviews integer not null
);

-- A month's counts from the first release in which the month was over and no longer provisional.
create table history.first_published (
    run_id varchar not null,
    app_id varchar not null,
    aspect_id varchar not null,
    aspect_name varchar not null,
    kind varchar not null,
    period_start date not null,
    n_reviews integer not null,
    n_mentions integer not null,
    n_complaints integer not null
);

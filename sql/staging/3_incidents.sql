-- One row per app and day with a surge in review volume.
create or replace table staging.surge_days (
    app_id varchar not null,
    day date not null,
    n_reviews integer not null,
    n_expected double not null
);

-- One row per complaint spike or volume surge.
create or replace table staging.incidents (
    incident_id varchar not null,
    app_id varchar not null,
    kind varchar not null, -- complaint_spike or volume_surge
    incident_name varchar not null,
    aspect_id varchar,
    problem_id varchar,
    started_on date not null,
    ended_on date not null,
    is_ongoing boolean not null,
    n_reports integer not null,
    n_expected double not null,
    n_reviews integer not null,
    app_version varchar,
    other_problem_ids varchar[] not null,
    description varchar not null
);

-- One row per incident and review that it counts.
create or replace table staging.incident_reviews (
    incident_id varchar not null,
    review_id varchar not null
);

-- One row per episode.
create table alerts (
    alert_id varchar primary key,
    run_id varchar not null,
    kind varchar not null,
    detector varchar, -- which of its kind's checks raised it
    app_id varchar,
    aspect_id varchar,
    message varchar not null,
    observed double,
    expected double,
    p_value double,
    period_start date,
    period_end date,
    app_version varchar,
    example_review_ids varchar[],
    raised_at timestamp not null,
    resolved_at timestamp,
    delivered_at timestamp, -- when the last destination had it
    delivery_error varchar
);

-- One row per attempt. A destination is named by its setting, never by its secret address.
create table alert_deliveries (
    alert_id varchar not null,
    destination varchar not null,
    attempted_at timestamp not null,
    error varchar
);

-- The gate's verdict on each head of a retrained model.
create table history.model_comparisons (
    run_id varchar not null,
    aspect_id varchar not null, -- or "(pooled)"
    n_test integer not null,
    retrained_mcc double not null,
    live_mcc double not null,
    best_mcc double not null, -- the live model's, plus what earlier nights gave away
    standard_error double not null,
    is_clearly_worse boolean not null,
    max_mcc_fall double not null
);

-- How far each app's reviews have been searched for spikes and surges.
create table history.watched_apps (
    run_id varchar not null,
    app_id varchar not null,
    newest_day date not null
);

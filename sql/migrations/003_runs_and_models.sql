create table runs (
    run_id varchar primary key,
    started_at timestamp not null,
    finished_at timestamp,
    as_of date not null,
    status varchar not null, -- running, completed, partial, failed or interrupted
    is_released boolean not null default false,
    message varchar,
    settings varchar not null,
    settings_fingerprint varchar not null,
    input_fingerprint varchar,
    model_id varchar,
    n_reviews integer,
    n_fitted_reviews integer
);

-- What the user labelled. A row with no aspect says that the review holds no opinion.
create table labels (
    review_id varchar not null,
    aspect_id varchar,
    polarity varchar,
    text varchar not null,
    imported_at timestamp not null
);

-- Every table here has a run_id, and its rows last only if that run is released.
create schema history;

create table history.head_metrics (
    run_id varchar not null,
    aspect_id varchar not null, -- or "(pooled)"
    label_source varchar not null, -- weak, stars or gold
    head varchar, -- own or shared
    head_note varchar,
    loss varchar,
    gamma double,
    n_train integer,
    n_test integer not null,
    true_positives integer not null,
    false_positives integer not null,
    false_negatives integer not null,
    true_negatives integer not null,
    accuracy double,
    balanced_accuracy double,
    precision_positive double,
    recall_positive double,
    f1_positive double,
    precision_negative double,
    recall_negative double,
    f1_negative double,
    roc_auc double,
    pr_auc double,
    mcc double,
    kappa double,
    detection_f1 double -- gold rows only
);

create table history.labelling_functions (
    run_id varchar not null,
    function_name varchar not null,
    coverage double not null,
    conflict double not null,
    estimated_accuracy double
);

create table history.synonym_suggestions (
    run_id varchar not null,
    aspect_id varchar not null,
    term varchar not null,
    n_clauses integer not null,
    example varchar not null
);

-- The live model on a night's new reviews, before it has trained on them, against their stars.
create table history.first_predictions (
    run_id varchar not null,
    review_id varchar not null,
    app_id varchar not null,
    reviewed_at timestamp not null,
    aspect_id varchar not null, -- a named aspect, or "(pooled)" for the review as a whole
    is_positive boolean not null,
    is_predicted_positive boolean not null
);

-- A row here keeps that model live after a rollback.
create table pinned_model (
    model_id varchar not null,
    pinned_at timestamp not null
);

-- What the working tables were made from. It is empty while they are being rebuilt.
create table last_scoring (
    fingerprint varchar not null
);

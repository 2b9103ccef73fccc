-- What each run's `trust` was weighed from.
create table history.trust_checks (
    run_id varchar not null,
    position integer not null, -- 1 for the check that weighs most
    subject varchar not null,
    trust varchar not null, -- good, caution or poor
    reason varchar not null,
    advice varchar
);

-- The live model against reviews whose right answers are known.
create table history.model_scores (
    run_id varchar not null,
    model_id varchar not null,
    label_source varchar not null, -- exam, sample or labels
    n_reviews integer not null,
    precision double,
    recall double,
    f1 double not null,
    f1_low double not null,
    f1_high double not null
);

-- The gate used to compare only polarity, against stars.
alter table history.model_comparisons add column label_source varchar default 'stars';
alter table history.model_comparisons add column skill varchar default 'polarity';

-- Rates used to be over all written reviews, and are now over those that the model could read.
alter table history.first_published add column n_read integer;
update history.first_published set n_read = n_reviews;

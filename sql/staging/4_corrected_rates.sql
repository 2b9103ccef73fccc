-- One row per app and named aspect: the complaint rate, corrected with a labelled random sample.
create or replace table staging.corrected_rates (
    app_id varchar, -- null for all apps together
    aspect_id varchar not null,
    sampled_until date not null, -- the date of the newest review when the last sample was taken
    n_labelled integer not null, -- distinct sampled texts that have a user label
    n_labels_to_halve integer not null, -- further labels needed to halve the confidence interval
    corrected_rate double not null,
    corrected_rate_low double not null,
    corrected_rate_high double not null
);

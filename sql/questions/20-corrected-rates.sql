-- What are the complaint rates, corrected for the model's errors?
select -- noqa: AM07
    app_name, aspect_name, n_labelled, complaint_rate,
    corrected_rate, corrected_rate_low, corrected_rate_high, n_labels_to_halve
from corrected_rates
union all by name
select 'Label a sample first: softabsa labels sample' as app_name
where not exists (select 1 from corrected_rates)
order by app_name asc, corrected_rate desc

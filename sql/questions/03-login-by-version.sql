-- Did the latest release make login worse? Did the fix work?
select
    app_name, app_version, first_seen_on, n_reviews, n_complaints, early_n_reviews, early_rate,
    previous_version, rate_gap, rate_gap_low, rate_gap_high, verdict, rising_problems
from version_sentiment
where aspect_id = 'login'
qualify version_order is null or version_order > max(version_order) over (partition by app_id) - 3
order by app_name asc, version_order desc

-- Is this one provider's problem or the whole market's?
select
    period_start, aspect_name, n_complaints, market_rate, market_rate_low, market_rate_high,
    n_apps, worse_app_names,
    if(n_apps < 2, 'too few to tell', if(len(worse_app_names) = 1, 'one provider', 'several'))
        as reach
from market_sentiment
where market = '(all)' and grain = 'week'
qualify dense_rank() over (order by period_start desc) <= 8 and len(worse_app_names) > 0
order by period_start desc, n_complaints desc, aspect_name asc

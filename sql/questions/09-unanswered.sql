-- Which complaints go unanswered, and for how long?
select
    app_name, aspect_name, n_complaints, n_replied, reply_rate, reply_rate_low, reply_rate_high,
    median_hours_to_reply, median_days_unanswered,
    case
        when coverage = 'none' then 'not covered'
        when n_reply_known < n_complaints then 'the source does not give replies'
    end as caution
from complaint_replies
where grain = 'last_90_days' and (n_replied is null or n_replied < n_complaints)
qualify
    row_number() over (
        partition by app_id order by coalesce(n_replied, 0) - n_complaints, aspect_id
    ) <= if(n_replied is null, 1, 3)
order by app_name, n_replied - n_complaints

"""The topics of the questions about the user that a short answer can complete."""

from collections.abc import Mapping
from typing import NamedTuple


class Topic(NamedTuple):
    """The label of an answer among `DURABLE_LABELS`, and the topic's name in an entry."""

    label: str
    english: str
    chinese: str


TOPICS: Mapping[str, Topic] = {
    "allergy": Topic("constraint", "my allergies", "我的过敏原"),
    "relative_allergy": Topic("constraint", "allergies in my family", "我家人的过敏原"),
    "diet": Topic("constraint", "my dietary restrictions", "我的饮食限制"),
    "medication": Topic("constraint", "my medication", "我在用的药"),
    "health": Topic("constraint", "my health conditions", "我的健康状况"),
    "name": Topic("attribute:name", "my name", "我的名字"),
    "age": Topic("attribute:age", "my age", "我的年龄"),
    "birth": Topic("attribute:age", "my date of birth", "我的出生日期"),
    "home": Topic("attribute:home", "I live in", "我住在"),
    "origin": Topic("attribute:other", "I am from", "我来自"),
    "work": Topic("attribute:work", "my work", "我的工作"),
    "education": Topic("attribute:education", "my education", "我的学业"),
    "children": Topic("attribute:family", "my children", "我的孩子"),
    "children_age": Topic("attribute:family", "my children's age", "我孩子的年龄"),
    "household": Topic("attribute:family", "my household", "我的家庭成员"),
    "contact": Topic("attribute:contact", "my contact details", "我的联系方式"),
    "pet": Topic("attribute:other", "my pets", "我的宠物"),
    "car": Topic("attribute:other", "my car", "我的车"),
    "likes": Topic("preference", "I like", "我喜欢"),
    "dislikes": Topic("preference", "I dislike", "我不喜欢"),
}

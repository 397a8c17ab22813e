"""One long paragraph in each language, as a first word, a sentence to repeat, and a last word."""

PARAGRAPH_PARTS = {
    "hebrew": ("ברוכים", " תראו תמונה אחת בכל פעם ועליכם להחליט מהר.", "סוף"),
    "arabic": ("مرحبا", " سترى صورة واحدة في كل مرة وعليك أن تقرر بسرعة.", "النهاية"),
    "thai": ("ยินดีต้อนรับ", "คุณจะเห็นภาพทีละภาพโปรดตัดสินใจให้เร็วที่สุด", "เสร็จสิ้น"),
    "hindi": ("स्वागत", " आप एक समय में एक चित्र देखेंगे और जल्दी निर्णय लेंगे।", "धन्यवाद"),
    "chinese": ("欢迎参加", "您每次会看到一张图片，请尽快判断它属于哪一类。", "谢谢合作"),
    "german": ("Grüße", " Sie sehen jeweils ein Bild und wählen möglichst schnell.", "Schlusswort"),
}
RIGHT_TO_LEFT_LANGUAGES = ("hebrew", "arabic")


def build_paragraph(language, sentence_count):
    first_word, sentence, last_word = PARAGRAPH_PARTS[language]
    return f"{first_word} {sentence * sentence_count} {last_word}"

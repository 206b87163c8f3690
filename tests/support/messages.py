def user_message(text):
    return [{"role": "user", "content": text}]
